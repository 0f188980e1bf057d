mvn --batch-mode validate
cp ~/.m2/repository/example/greet/1.0/greet-1.0.jar greet.jar
javac -cp greet.jar App.java
[ "$(java -cp greet.jar:. App "$MIRROR/java/example/greet/1.0/greet-1.0.pom" 2>&1)" = 200 ]
