"""The dashboard, the API and metrics. Nothing here is imported until someone may see them."""
