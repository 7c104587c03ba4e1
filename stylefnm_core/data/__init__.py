"""The manifest, data-set layouts, sampling and the rendered heads."""
