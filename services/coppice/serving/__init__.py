"""What the three services have in common: gRPC server, telemetry and configuration."""
