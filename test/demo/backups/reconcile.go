package main

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	databases    = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "databases"}
	databaseKind = databases.GroupVersion().WithKind("Database")
)

func labelsOf(database string) map[string]string { return map[string]string{"database": database} }

// keepBackup creates a Database's Pod if the informer shows none, and reports whether to reconcile again.
func keepBackup(database metav1.Object, shown int, create func(*corev1.Pod) error) (again bool, err error) {
	if shown > 0 {
		fmt.Printf("%s has a backup\n", database.GetName())
		return false, nil
	}
	err = create(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: database.GetNamespace(), GenerateName: database.GetName() + "-backup-", Labels: labelsOf(database.GetName()),
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(database, databaseKind)},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "backup", Image: "backup"}}},
	})
	if err != nil {
		return false, err
	}
	// 10 ms, in steps: on a starved machine one sleep can pass without the informer having had a turn.
	for range 10 {
		time.Sleep(time.Millisecond)
	}
	return true, nil
}
