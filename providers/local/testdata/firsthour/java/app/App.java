import com.sun.net.httpserver.HttpServer;
import java.net.HttpURLConnection;
import java.net.InetSocketAddress;
import java.net.URI;

/** Prints the status of the URL that it is given. Without one, it serves. */
public class App {
    public static void main(String[] args) throws Exception {
        if (args.length > 0) {
            System.out.println(((HttpURLConnection) URI.create(args[0]).toURL().openConnection()).getResponseCode());
            return;
        }
        HttpServer server = HttpServer.create(new InetSocketAddress(3000), 0);
        server.createContext("/", exchange -> {
            exchange.sendResponseHeaders(200, 0);
            exchange.getResponseBody().write(greet.Greet.word().getBytes());
            exchange.close();
        });
        server.start();
    }
}
