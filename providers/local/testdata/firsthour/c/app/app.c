#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

#include "greet.h"

int main(int argc, char **argv) {
	if (argc > 1) return puts(WORD) < 0;
	struct sockaddr_in address = {AF_INET, htons(3000)};
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8)) return 1;
	for (char request[4096];;) {
		int client = accept(listener, NULL, NULL);
		if (read(client, request, sizeof request) > 0) dprintf(client, "HTTP/1.0 200 OK\r\n\r\n" WORD);
		close(client);
	}
}
