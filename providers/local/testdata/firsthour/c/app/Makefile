test: app
	./app --word | grep -x hello

app: app.c greet.h
	$(CC) -o $@ app.c

greet.h:
	curl -fsSO $(MIRROR)/c/greet.h
