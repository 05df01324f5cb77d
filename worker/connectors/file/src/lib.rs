//! Files as source.
