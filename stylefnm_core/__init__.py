"""StyleFNM: redraw any face photo as a passport-style photo of the same person."""
