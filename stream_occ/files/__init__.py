"""Detection on files: `reader` reads them, `backtest` runs the engine, `report` renders a run."""
