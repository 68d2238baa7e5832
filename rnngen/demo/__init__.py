"""The experiments of dos Santos and Von Zuben: hybrid against Moller's scaled conjugate gradients."""
