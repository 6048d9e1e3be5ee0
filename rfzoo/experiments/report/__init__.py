"""Tables, plots and a web page from benchmark records. Nothing here imports Keras."""
