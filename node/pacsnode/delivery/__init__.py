"""What leaves a node: results, requests for their commitment, and webhook events."""
