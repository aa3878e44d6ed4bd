"""The context, IR, passes, tracing and plugin hooks of lect."""
