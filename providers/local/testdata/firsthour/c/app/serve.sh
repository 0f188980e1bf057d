exec ./app
