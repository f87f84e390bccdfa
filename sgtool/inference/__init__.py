"""Running a model on images, directories and videos."""
