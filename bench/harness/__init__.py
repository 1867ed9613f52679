"""What bench/run is made of. Each group of cases is a module with `run() -> list[Result]`."""
