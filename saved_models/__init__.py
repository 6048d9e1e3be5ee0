"""Small trained models, installed as `rfzoo.saved_models`."""
