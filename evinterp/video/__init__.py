"""Reading and writing video and image folders. The containers' quirks stop here."""
