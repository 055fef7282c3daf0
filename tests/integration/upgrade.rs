//! Files of earlier formats.

use rusqlite::Connection;

use crate::support::*;

/// Every table's columns and every index, without the comments that a migration does not add.
fn layout(rig: &Rig) -> Vec<String> {
    let sql = "SELECT concat_ws(' ', s.name, c.cid, c.name, c.type) FROM sqlite_schema s LEFT JOIN pragma_table_info(s.name) c
               UNION ALL SELECT sql FROM sqlite_schema WHERE sql LIKE 'CREATE%INDEX%' ORDER BY 1";
    let file = Connection::open(rig.path("hooklite.db")).unwrap();
    file.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[test]
fn a_format_1_file_opens_whole() {
    let (mut rig, hook) = (Rig::stopped("retention = \"36500d\""), Hook::answering(200));
    Connection::open(rig.path("hooklite.db")).unwrap().execute_batch(include_str!("formats/1.sql")).unwrap();
    rig.start();
    assert!(rig.path("hooklite.db.format-1").exists());
    let endpoint = rig.items("endpoints.list", json!({"projectId": "shop"})).remove(0);
    let sent = rig.on("deliveries.get", &rig.deliveries(&endpoint, "delivered")[0]);
    assert_eq!((&sent["lastStatus"], &sent["history"][0]["status"]), (&json!(204), &json!(204)));
    let again = rig.publish(json!({"data": 1, "idempotencyKey": "first"}));
    assert_eq!((&again["id"], &again["duplicate"]), (&sent["eventId"], &json!(true)));

    rig.call("endpoints.update", json!({"id": endpoint["id"], "url": hook.url}));
    rig.on("endpoints.enable", &endpoint);
    assert_eq!(rig.latest(&endpoint, "delivered", 1)["lastStatus"], 200);
    assert_eq!((hook.count(), &hook.hit(1).json()["data"]), (1, &json!(2)));
    assert_eq!(layout(&rig), layout(&Rig::new()));
}
