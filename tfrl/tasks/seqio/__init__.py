"""seqio's Tasks and Mixtures in, and tfrl's tasks and episodes out. TensorFlow is imported only once they are used."""
