info=greet-1.0.dist-info
mkdir $info "$OUT/greet"
printf 'WORD = "hello"\ndef main(): print(WORD)\n' > greet.py
printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n' > $info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > $info/WHEEL
printf '[console_scripts]\ngreet = greet:main\n' > $info/entry_points.txt
touch $info/RECORD
python3 -m zipfile -c "$OUT/greet/greet-1.0-py3-none-any.whl" greet.py $info
