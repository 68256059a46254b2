//! The rules of a stop, on recorded process tables.
