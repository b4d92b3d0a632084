"""Labels that come late: how late each class is, and when each event may therefore be learned."""
