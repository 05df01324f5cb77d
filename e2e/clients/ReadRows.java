import java.sql.DriverManager;
import java.sql.SQLException;
import java.util.HexFormat;
import java.util.StringJoiner;

/** Prints a query's rows as Microsoft's JDBC driver reads them. */
final class ReadRows {
    private ReadRows() {}

    /** Takes the host, port, database, user, password and query. */
    public static void main(String[] arguments) throws SQLException {
        var url = "jdbc:sqlserver://%s:%s;encrypt=false;databaseName=%s".formatted(arguments[0], arguments[1], arguments[2]);
        try (var connection = DriverManager.getConnection(url, arguments[3], arguments[4]);
                var rows = connection.createStatement().executeQuery(arguments[5])) {
            while (rows.next()) {
                var line = new StringJoiner("|");
                for (int column = 1; column <= rows.getMetaData().getColumnCount(); column++) {
                    var value = rows.getObject(column);
                    line.add(value == null ? "NULL" : value instanceof byte[] bytes ? HexFormat.of().formatHex(bytes) : rows.getString(column));
                }
                System.out.println(line);
            }
        }
    }
}
