"""How outputs are compared and explained. These modules import torch, so only workers load them."""
