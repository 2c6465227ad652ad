"""All that knows the insides of DiCE or SHAP. Nothing here imports the plugin."""
