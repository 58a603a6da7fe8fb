"""What the tests stand on. Nothing here or in cases/ imports pytest, which a GPU node may lack."""
