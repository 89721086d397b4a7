"""Vector stores. `store` holds the rules that they share; each other module is one backend."""
