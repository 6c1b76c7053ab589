package squall;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.Arrays;
import org.apache.storm.generated.Nimbus;
import org.apache.storm.utils.NimbusClient;
import org.apache.storm.utils.Utils;

/**
 * Runs a main class so that all its calls reach the Nimbus of storm.yaml, even if its code names
 * another. Storm's local mode uses the same override.
 *
 * <p>The arguments are the milliseconds to stay after the main method has returned, the class, and
 * that class's own arguments.
 */
public final class Redirected {
    private Redirected() {}

    public static void main(String[] arguments) throws Throwable {
        new NimbusClient.LocalOverride(threadSafe(connect()));
        Method main = Class.forName(arguments[1]).getMethod("main", String[].class);
        main.setAccessible(true);
        try {
            main.invoke(null, (Object) Arrays.copyOfRange(arguments, 2, arguments.length));
        } catch (InvocationTargetException error) {
            error.getCause().printStackTrace();
            System.exit(1);
        }
        Thread.sleep(Long.parseLong(arguments[0]));
        System.exit(0);
    }

    @SuppressWarnings("deprecation") // Older versions have no other way.
    private static Nimbus.Iface connect() {
        return NimbusClient.getConfiguredClient(Utils.readStormConfig()).getClient();
    }

    private static Nimbus.Iface threadSafe(Nimbus.Iface client) {
        return (Nimbus.Iface) Proxy.newProxyInstance(
            Redirected.class.getClassLoader(),
            new Class<?>[] {Nimbus.Iface.class},
            (proxy, method, values) -> {
                synchronized (client) {
                    try {
                        return method.invoke(client, values);
                    } catch (InvocationTargetException error) {
                        throw error.getCause();
                    }
                }
            });
    }
}
