"""Every automatic choice. Start at `plan.make_plan`."""
