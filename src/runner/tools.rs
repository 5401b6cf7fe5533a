//! What an agent calls from inside its run.
