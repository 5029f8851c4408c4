"""The parts of `fit`. Unlike the rest of the package, they import PyTorch when they are imported."""
