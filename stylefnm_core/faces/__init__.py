"""Reading photos, finding faces and aligning them."""
