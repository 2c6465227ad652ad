"""All that knows the insides of DiCE, shap or a fitted model. Nothing here imports the plugin."""
