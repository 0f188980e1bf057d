exec java -cp greet.jar:. App
