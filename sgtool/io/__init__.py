"""Reading and writing images, video and graph files."""
