"""Images in any form that users have them, as the pixels that a network sees."""
