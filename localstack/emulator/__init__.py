"""What Mayflow needs of AWS, and MiniStack lacks."""
