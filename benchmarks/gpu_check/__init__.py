"""`make gpu-check`: parity, memory and speed of the pretrained backbones at full size, with random weights."""
