"""The built-in simulators. Each is a `World`, which only `wakeline_core.task_specs` names."""
