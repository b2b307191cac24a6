extends: mi355x
