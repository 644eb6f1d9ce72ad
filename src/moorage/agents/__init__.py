"""What runs beside the scheduler: the admission webhook, and the agent in a card's holder pod."""
