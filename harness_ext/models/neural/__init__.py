"""The two supervised systems that the paper compares language models with. They need torch and transformers."""
