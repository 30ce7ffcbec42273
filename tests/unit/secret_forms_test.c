#include "e2c/base/secret.h"
#include "e2c/base/text.h"

#include <criterion/criterion.h>
#include <string.h>

/* The values found in `text`, as the content of `file_name`, joined by "|". */
static char *find_values(const char *file_name, const char *text)
{
    autofree struct secret_span *spans = nullptr;
    size_t length = strlen(text);
    size_t count = secret_find_credentials(text, length,
                                           secret_detect_syntax(file_name, text, length), &spans);
    autovalue struct value *values = value_list();
    for (size_t i = 0; i < count; i++)
        list_add(values, value_bytes(text + spans[i].start, spans[i].end - spans[i].start));
    return text_join(values, "|");
}

Test(secret_forms, finds_exactly_the_credential)
{
    static const char *const cases[][3] = {
        {"a.log", "GET https://alice:p%40ss@host:80/a@b", "p%40ss"},
        {"a.py", "url = 'postgres://app:pa55/w0rd@db/x'", "pa55/w0rd"},
        {"a.sh", "git clone https://0123456789abcdef0123ab@host/r", "0123456789abcdef0123ab"},
        {"a.sh", "git clone https://{{ user }}:abc@host/r", "abc"},
        {"a.log", "GET /v1?access_token=Zq7vR2mX9t&size=3 200", "Zq7vR2mX9t"},
        {"a.sh", "curl -sSu alice:abc host; curl --user 'a:b c' host", "abc|b c"},
        {"a.sh", "curl -s \\\n  -ualice:abc host", "abc"},
        {"a.yaml", "argv:\n- curl\n- -u\n- alice:abc\n- host\n", "abc"},
        {"a.py", "run([\"sshpass\", \"-p\", \"abc\", \"ssh\", \"-p\", \"22\"])", "abc"},
        {"a.sh", "sshpass -p abc ssh -p 22 host", "abc"},
        {"a.sh", "mysql -u root -pabc db; /usr/bin/mysqldump -p'a b'", "abc|a b"},
        {"a.sh", "docker login -u alice -p abc; docker run -p 80:80 x", "abc"},
        {"a.sh", "redis-cli -a abc; ipmitool -U x -P def", "abc|def"},
        {"a.sh", "tool --password abc --db-password=def --token Zq7vR2mX9t", "abc|def|Zq7vR2mX9t"},
        {"a.sh", "echo abc | docker login --password-stdin; echo root:def | chpasswd", "abc|def"},
        {"a.log", "> Authorization: Basic YWxpY2U6YWJj\r\n", "YWxpY2U6YWJj"},
        {"a.py", "h = {'Authorization': 'Bearer Zq7vR2mX9t'}", "Zq7vR2mX9t"},
        {"a.sh", "curl -H 'X-Api-Key: abc123' -H 'PRIVATE-TOKEN: Zq7vR2mX9t'", "abc123|Zq7vR2mX9t"},
        {"a.log", "Cookie: lang=en; session=Zq7vR2mX9t\n", "Zq7vR2mX9t"},
        {".env", "A=1\r\nDB_PASSWORD=a,b;c d # old\r\nDB_PASS=\"x y\"\r\n", "a,b;c d|x y"},
        {"openrc", "export OS_PASSWORD=hunter\nMYSQL_PWD=1234 mysql", "hunter|1234"},
        {"a.sh", "PGPASSWORD=abc;run; : ${DB_PASSWORD:-def}", "abc|def"},
        {"my.cnf", "[client]\npassword = hunter\n", "hunter"},
        {"a.toml", "db = { user = \"a\", password = \"abc\" }", "abc"},
        {"Dockerfile", "ENV DB_PASSWORD abc\nARG API_TOKEN=Zq7vR2mX9t", "abc|Zq7vR2mX9t"},
        {".npmrc", "//host/:_authToken=Zq7vR2mX9t\n_auth=YWxpY2U6YWJj", "Zq7vR2mX9t|YWxpY2U6YWJj"},
        {"a.txt", "machine host login alice password hunter\n", "hunter"},
        {".netrc", "machine host\n  login alice\n  password hunter\n", "hunter"},
        {"a.txt", "db:5432:app:alice:hunter\n*:*:*:bob:abc\n", "hunter|abc"},
        {"pgpass", "db:6543:app:alice:hunter\n", "hunter"},
        {"hosts", "node0 ansible_become_pass=hunter x=1", "hunter"},
        {"a.jsonl", "{\"out\": \"a\\n{\\\"password\\\": \\\"abc\\\"}\"}", "abc"},
        {"a.py", "connect(user=user, password=\"hunter\")\npassword: str = 'abc'", "hunter|abc"},
        {"a.xml", "<password>abc</password>", "abc"},
        {"a.sql", "CREATE USER a IDENTIFIED BY 'abc'; ALTER ROLE a PASSWORD 'def';", "abc|def"},
        {"redis.conf", "requirepass hunter\n", "hunter"},
        {"a.log", "login password=abc1,seconds=12.5", "abc1"},
        {"a.sh", "PASSWORD='$Zq7v'; DB_PASSWORD_PROD=Zq7vR2mX9t API_KEY_2=Yq7vR2mX9t",
         "$Zq7v|Zq7vR2mX9t|Yq7vR2mX9t"},
        {"a.sh", "http_proxy=alice:abc@host:3128; ./curl -x bob:def@host", "abc|def"},
        {"a.sh", "curl -b session=Zq7vR2mX9tLp -b lang=en host", "Zq7vR2mX9tLp"},
        {"a.sh", "wget 'https://host/a?sv=1&sig=Zq7vR2mX9tZq7vR2mX9t'", "Zq7vR2mX9tZq7vR2mX9t"},
        {"a.sh", "htpasswd -bc f alice abc 2>&1; rabbitmqctl add_user {{ a }} 'd f' # x",
         "abc|d f"},
        {"a.sh", "mc alias set m http://host admin abc --api s3v4; mysqladmin password def",
         "abc|def"},
        {"a.sh", "wandb login --relogin 0123456789abcdef; 7z a -pabc f", "0123456789abcdef|abc"},
        {"a.sh", "chpasswd <<< 'root:abc'; echo def | kinit alice", "abc|def"},
        {"a.yaml", "env:\n- name: DB_PASSWORD\n  value: abc\n- name: N\n  value: 3\n", "abc"},
        {"a.har", "{\"name\": \"Authorization\", \"value\": \"Bearer Zq7vR2mX9t\"}", "Zq7vR2mX9t"},
        {"a.jsonl", "{\"url\": \"https:\\/\\/alice:abc@host\\/a\"}", "abc"},
        {"a.xml", "<name>fs.s3a.secret.key</name>\n  <value>abc</value>", "abc"},
        {"a.xml", "<add key=\"ApiKey\" value=\"abc\"/><w:Password T=\"x\">def</w:Password>",
         "abc|def"},
        {"a.xml", "<password>\n  abc\n</password><password><![CDATA[d<f]]></password>", "abc|d<f"},
        {"a.toml", "api_keys = [\n  \"Zq7vR2mX9t\",\n  'Yq7vR2mX9t',\n]\nb = [\"Xq7vR2mX9t\"]",
         "Zq7vR2mX9t|Yq7vR2mX9t"},
        {".env", "S3_ACCESS_KEY=/Zq7vR2mX9tLpYw4nB8kD3sHc\nPASSWORD=yourZq7v",
         "/Zq7vR2mX9tLpYw4nB8kD3sHc|yourZq7v"},
        {".env", "GITHUB_PAT=Zq7vR2mX9t", "Zq7vR2mX9t"},
        {"a.toml", "password = \"\"\"\nabc\"\"\"\n", "abc"},
        {"a.j2", "password: |-\n  abc\nuser: a\n", "abc"},
        {"a.sh", "docker --config /tmp/a login -u a -p abc; http -a alice:def host", "abc|def"},
        {"a.py", "# password = Zq7vR2mX9t\nwandb.login(key='abc')", "Zq7vR2mX9t|abc"},
        {"Makefile", "DB_PASSWORD ?= abc", "abc"},
        {"Dockerfile", "env db_password abc", "abc"},
        {"a.py", "os.environ.get('DB_PASSWORD', 'abc'); get(url, auth=('alice', 'def'))",
         "abc|def"},
        {"a.py", "parser.add_argument('--password', default='abc')", "abc"},
        {"a.go", "sql.Open(\"mysql\", \"root:abc@tcp(host:3306)/db\")", "abc"},
        {"a.c", "#define DB_PASSWORD \"abc1\"", "abc1"},
        {"a.R", "password <- \"abc\"", "abc"},
        {"a.sql", "create user a identified with plugin by 'abc'; alter role a with password 'def'",
         "abc|def"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        autofree char *values = find_values(cases[i][0], cases[i][1]);
        cr_expect_str_eq(values, cases[i][2], "found '%s' in: %s", values, cases[i][1]);
    }
}

Test(secret_forms, ignores_ordinary_code_and_logs)
{
    static const char *const cases[][2] = {
        {"a.py", "password = getpass()\ntoken = tokens[0]\nself.password = password2"},
        {"a.py", "connect(password=args.password)\nif password == \"\": pass"},
        {"a.py", "print(\"password: \" + password + \"\\n\")\ninput('Password: ')"},
        {"a.py",
         "eos_token = '<|endoftext|>'\npad_token = \"Token123456\"\nurl = f'a://{u}:{p}@h'"},
        {"a.py", "def login(password: str, api_key: Optional[str] = None):"},
        {"a.c", "const char *password = getenv(\"DB_PASSWORD\"); printf(\"password=%s\", p);"},
        {"a.sh", "mysql -u root -p\"$DB_PASSWORD\"; mysql -p db; export PASSWORD=$1"},
        {"a.sh", "curl -u \"$USER:$PASSWORD\" host; curl -H \"Authorization: Bearer $TOKEN\""},
        {"a.sh", "ssh -p 22 host; mkdir -p a; docker run -u 1000:1000 -p 3306:3306 mysql:8"},
        {"a.sh", "find /var/lib/mysql -print; sshpass -e ssh -p 22 host; sort -u a:b"},
        {"a.sh", "tool --password-file f --no-password x --password-stdin; PASSWORD= run"},
        {"a.sh", "echo 'a ALL=(ALL) NOPASSWD: ALL'; PWD=/tmp/a1; read -s -p 'Password: ' PASSWORD"},
        {"a.yaml", "db_password: \"{{ lookup('env', 'PW') }}\"\nupdate_password: always"},
        {"a.yaml", "- name: Set the password for the user\n  image: docker://a:1@sha256:abc"},
        {"a.log",
         "Failed password for root from 10.0.0.1 port 22\nEnter password: \nPASS: test_a1b2c3"},
        {"a.log", "cat: /etc/passwd: Permission denied\npasswd: password updated successfully"},
        {"a.log", "ms_per_token=12.53125 first_pass=run12345 failed_password=3 token: 15496"},
        {"a.log", "    connect(password=password)\nhttp://host:8080/a@b ssh://git@host:22/r"},
        {"a.log", "daemon:*:19000:0:99999:7:::\n12:30:45 password=(hidden) password=********"},
        {"a.md", "Pass --password PASSWORD, or set `API_KEY=<your key>`. The --token option is"},
        {"a.sh",
         "openssl req -key a -keyout b; mysql -e 'set password for a'; mc policy set public a"},
        {"a.yaml", "- name: wandb login for all\n- name: DB_PASSWORD\n  valueFrom: {a: b}"},
        {"a.py", "fields = ('password', 'user'); add_argument('--password', default=None)"},
        {"a.log", "GET /get?key=user6284781860667377211 eos_token_value=Zq7vR2mX9t pass1=run12345"},
        {".env", "ACCESS_TOKEN=/run/secrets/Token1\nPASSWORD=your_password_1\nname_pat=abc123456"},
        {"a.py", "# password: the user's; token = tokens[0]\nwandb.login(key=api_key)"},
        {"a.yaml", "password: |\n  Asked for at the prompt\nshell: docker ps; login -p alice"},
        {"a.ini", "password = @DB_PASSWORD\n"},
        {"nginx.conf", "proxy_pass http://backend1:8080;\nauth = none\npassword =\n"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        autofree char *values = find_values(cases[i][0], cases[i][1]);
        cr_expect_str_eq(values, "", "found '%s' in: %s", values, cases[i][1]);
    }
}

Test(secret_forms, finds_short_values_as_words_and_long_ones_encoded)
{
    secret_add("pin_password", "471", false);
    secret_add("db_password", "Zq7v/R2mX9tLp", false);
    static const char text[] = "471 1471 0.471 -p471 Zq7v%2FR2mX9tLp YTpacTd2L1IybVg5dExw";
    autovalue struct value *masked = secret_mask_bytes(text, strlen(text), SECRET_KNOWN);
    cr_assert_str_eq(value_get_text(masked), "(hidden) 1471 0.471 -p(hidden) (hidden) YTp(hidden)");
}
