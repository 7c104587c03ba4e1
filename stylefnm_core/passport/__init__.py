"""Building a balanced passport-style set: by editing latents, by morphing, or by selecting."""
