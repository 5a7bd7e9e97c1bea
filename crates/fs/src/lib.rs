//! Private files, atomic replacement and locked appends for handseal.
