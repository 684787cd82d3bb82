"""The Gram operator on a PyTorch device."""
