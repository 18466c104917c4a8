"""M2: one state for each user and stream, with its store, its log and the engine that advances it."""
