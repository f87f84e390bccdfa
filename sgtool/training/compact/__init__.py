"""End-to-end training of the compact detector, with the images and their augmentation on the device."""
