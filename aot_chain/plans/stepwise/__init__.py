"""One step a call: more help with the form, for a model that stumbles in a free reply."""
