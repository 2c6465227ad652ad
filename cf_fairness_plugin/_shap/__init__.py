"""`shap_context`: what each feature does to the model's score."""
