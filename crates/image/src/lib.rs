//! Turns an address in a traced process into code bytes, a symbol and a source line.
