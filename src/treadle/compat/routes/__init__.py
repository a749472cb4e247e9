"""The HTTP routes that answer in the shapes of decentral-service and dataminer."""
