"""The prompt formats that LLaMA-Factory and ms-swift use instead of a model's chat template."""
