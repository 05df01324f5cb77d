//! Load, capture, sort and apply.
